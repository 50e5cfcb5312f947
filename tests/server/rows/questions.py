from helpers.route_table import ACTORS, OWNER, PRIVATE, Row


def of_a_question(url, **more):
    async def ask(live):
        [question] = (await live.runtime.run("a", "call choose", **OWNER)).questions
        return {"url": url.format(id=question.id), **more}

    return ask


ANSWER = {"answer": "The red one", "user": OWNER["user"]}

ROWS = [
    Row("GET /v1/questions", ACTORS, of_a_question("/v1/questions"), shows=PRIVATE),
    Row("POST /v1/questions/{id}", ACTORS, of_a_question("/v1/questions/{id}", json=ANSWER), 204, by_id=True),
]
