"""What the browser tests share."""

import pytest

BROWSER = [pytest.mark.needs("chromium"), pytest.mark.asyncio(loop_scope="package"), pytest.mark.timeout(300)]
PHONE = {"width": 360, "height": 740}


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def message_box(page):
    return page.get_by_role("textbox", name="Message")


async def say(page, text):
    await message_box(page).fill(text)
    await page.keyboard.press("Enter")


async def tab_to(page, target, key="Tab"):
    """Fails if the key never leads there."""
    await target.wait_for()
    for _ in range(60):
        if await target.evaluate("element => element === document.activeElement"):
            return
        await page.keyboard.press(key)
    pytest.fail(f"The keyboard cannot reach {target}.")
