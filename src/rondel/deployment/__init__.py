"""The agents of one worker, with their models, tools and sources open."""
