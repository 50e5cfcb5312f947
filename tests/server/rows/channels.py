from helpers.route_table import PUBLIC, Row


async def an_update(live):
    headers = {"x-telegram-bot-api-secret-token": "the-chat-secret"}
    return {"url": "/channels/acme-chat", "json": {"update_id": 1}, "headers": headers}


ROWS = [Row("POST /channels/{name}", PUBLIC, an_update)]
