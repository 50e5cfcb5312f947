"""What every contender is asked, and what it must answer."""

INSTRUCTIONS = (
    "You tell people the weather. Look it up with the tool every time, and never guess. Answer in one or two "
    "plain sentences, in the language of the question, and name the city. If the tool fails, say so."
)
KEY = "scripted-key-0123456789"
FORECAST = (
    "It is sunny in Lima, with a light breeze from the south and a high of 24 degrees. Clouds should gather "
    "over the coast by evening, so take a jacket. Tomorrow starts grey and clears before noon."
)


async def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


def question(rounds=1, tokens=5, delay=0):
    """The model calls the tool `rounds` times, then says `tokens` words. Each reply takes `delay` ms."""
    return f"What is the weather in Lima? rounds={rounds} tokens={tokens} delay={delay}"


def words(tokens):
    every = FORECAST.split()
    return [" " * bool(n) + every[n % len(every)] for n in range(tokens)]
