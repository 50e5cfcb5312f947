from rondel.settings.delivery import targets
from rondel.store.work import deliveries

from helpers.route_table import OPERATORS, OWNER, PRIVATE, Row
from helpers.running import until


def of_a_delivery(url):
    async def ask(live):
        # The server has no such route, so the delivery stays in the outbox.
        live.runtime.agents["a"].deliver = targets([{"url": f"{live.url}/nowhere", "name": PRIVATE}])
        run = await live.runtime.run("a", "Hello", **OWNER)

        def pending():
            return live.runtime._db.read(deliveries.search, deliveries.DeliveryFilter(run_id=run.id), 1)

        await until(pending)
        return {"url": url.format(id=(await pending())[0].id)}

    return ask


ONE, RESEND = "/v1/deliveries/{id}", "/v1/deliveries/{id}/resend"

ROWS = [
    Row("GET /v1/deliveries", OPERATORS, of_a_delivery("/v1/deliveries"), shows=PRIVATE),
    Row("POST /v1/deliveries/resend", OPERATORS),
    Row(f"GET {ONE}", OPERATORS, of_a_delivery(ONE), by_id=True, shows=PRIVATE),
    Row(f"POST {RESEND}", OPERATORS, of_a_delivery(RESEND), 202, by_id=True, shows=PRIVATE),
]
