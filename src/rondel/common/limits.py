"""The fixed limits. docs/limits.md lists those that users meet."""

INPUT_CHARS = 10_000_000
REFUSED_CHARS_KEPT = 100_000  # Of a message that is past its agent's limit.
CONTEXT_CHARS = 1_000_000
NAME_CHARS = 1_000
REASON_CHARS = 10_000
COMMENT_CHARS = 10_000
OVERVIEW_HOURS = 2_160  # Ninety days.
THREAD_BACKLOG = 1_000
REMINDERS_PER_PERSON = 100
REMINDER_CHARS = 10_000
BATCH_WAIT_SECONDS = 60  # The longest sleep of a workflow that its batch waits out.
REPLY_BYTES = 64_000_000
LEGS_PER_PASS = 128
RESULT_CHARS = 50_000_000
SKILL_CHARS = 100_000  # Of a skill's instructions or file, shown at once.
RESULT_VALUES = 1_000_000
JSON_DEPTH = 100
SETTINGS_FILE_BYTES = 10_000_000

# A run that takes its worker down with it must not do so for ever.
CRASHES_WITHOUT_PROGRESS = 5

# Files
FILES_PER_MESSAGE = 20
SCANS_PER_MESSAGE = 20
IMAGE_BYTES = 5_000_000
IMAGES_PER_RESULT = 8
OUTPUT_BYTES = 30_000_000
OUTPUT_BYTES_PER_RUN = 100_000_000
OUTPUTS_PER_RUN = 50
PASTED_CHARS = 50_000  # Of an attached text that its agent also has in a workspace.
NOTES_CHARS = 32_000  # Of AGENTS.md.
DOCUMENT_BYTES = 100_000_000
DOCUMENT_CHARS = 20_000_000
PARSE_SECONDS = 120  # Of processor time for a document, and as much again for each MB of it.
PARSE_MEMORY_BYTES = 2_000_000_000
IMPORT_BYTES = 200_000_000

HAND_OFFS_PER_RUN = 5
SUB_AGENT_DEPTH = 4
# For a delay or an approval: ten years, in seconds.
LONGEST_WAIT = 315_360_000
BODY_BYTES = 30_000_000
QUESTION_CHARS = 10_000
ANSWER_CHARS = 100_000
QUESTION_CHOICES = 20
DEFERRED_RESULT_CHARS = 1_000_000
UNREAD_MESSAGES = 100  # In one run's mailbox.
