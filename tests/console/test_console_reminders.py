import pytest
from playwright.async_api import expect

from .steps import BROWSER, button

pytestmark = BROWSER


@pytest.mark.slow
async def test_a_person_sees_the_reminders_of_their_thread_and_cancels_one(page, enter, server):
    runtime, ana = server.runtime, {"user": "ana", "thread": "t"}
    await runtime.run("support", "Hello", **ana)
    await runtime.schedule("support", "<b>Dentist", at="2031-05-17T09:00", timezone="Asia/Tokyo", **ana)
    await runtime.schedule("support", "Stretch", cron="0 0 29 2 *", **ana)
    await runtime.schedule("support", "Elsewhere", cron="0 0 29 2 *", user="ana", thread="other")
    await enter("chat/t?agent=support", role="user", user="ana")
    await page.get_by_text("2 reminders to come").click()
    listed = page.get_by_role("list", name="Reminders").get_by_role("listitem")
    await expect(listed.filter(has_text="<b>Dentist")).to_contain_text("May 17, 2031, 9:00:00")
    await button(page, "Cancel the reminder: <b>Dentist").click()
    await expect(listed).to_have_count(1)
    assert {one.input for one in await runtime.schedules()} == {"Stretch", "Elsewhere"}
