from hypothesis import settings


def at_least(examples):
    """For a property test that needs more examples than usual. `--fuzz` may raise the number."""
    return settings(max_examples=max(examples, settings().max_examples))
