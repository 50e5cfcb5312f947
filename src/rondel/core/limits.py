"""The fixed limits. docs/reference.md lists them."""

INPUT_CHARS = 10_000_000
CONTEXT_CHARS = 1_000_000
NAME_CHARS = 1_000
THREAD_BACKLOG = 1_000
REPLY_BYTES = 64_000_000
LEGS_PER_PASS = 128
RESULT_CHARS = 50_000_000
JSON_DEPTH = 100
SETTINGS_FILE_BYTES = 10_000_000

# A run that takes its worker down with it must not do so for ever.
CRASHES_WITHOUT_PROGRESS = 5
