"""A few real trails, with rough lengths. Put your own table or API behind the tool."""

from rondel import ToolError, tool

TRAILS = {
    "Austin": ["Turkey Creek Trail (3 miles, easy)", "River Place Nature Trail (5 miles, hard)"],
    "Boulder": ["Royal Arch Trail (3 miles, hard)", "Bobolink Trail (3 miles, easy)"],
    "Denver": [
        "Trading Post Trail at Red Rocks (1.5 miles, moderate)",
        "Green Mountain Trail (6 miles, moderate)",
    ],
    "Portland": ["Lower Macleay Trail (2 miles, easy)", "Wildwood Trail (30 miles, moderate)"],
    "Seattle": ["Discovery Park Loop (3 miles, easy)", "Mount Si Trail (8 miles, hard)"],
}


@tool(effect="read")
def find_trails(city: str) -> str:
    """Find hiking trails near a city."""
    for known, trails in TRAILS.items():
        if known.casefold() in city.casefold():
            return f"Trails near {known}: {'; '.join(trails)}."
    raise ToolError(f"No trails are listed near {city}. There are some near {', '.join(TRAILS)}.")
