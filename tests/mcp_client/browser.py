"""What a person's browser does with a sign-in link."""

import html
import re

import httpx2


def browser(**options):
    return httpx2.AsyncClient(trust_env=False, verify=False, timeout=60, **options)


async def confirm(client, link):
    """The answer to pressing the button on the link's page."""
    page = await client.get(link)
    assert page.status_code == 200, page.text
    return await client.post(link + html.unescape(re.search(r'action="([^"]+)"', page.text)[1]))


async def up_to_the_callback(client, link, account):
    sent_on = await confirm(client, link)
    assert sent_on.status_code == 303, sent_on.text
    return (await client.get(f"{sent_on.headers['location']}&account={account}")).headers["location"]


async def sign_in(link, account):
    async with browser() as client:
        done = await client.get(await up_to_the_callback(client, link, account))
        assert done.status_code == 200, done.text
