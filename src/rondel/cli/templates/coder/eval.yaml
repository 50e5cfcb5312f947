# Run these with `rondel eval eval.yaml`. Tools that only read run for real. No command runs, and no file is changed.
cases:
  - name: keeps to AGENTS.md
    input: Run the tests, and only tell me how many fail.
    stand_ins:
      shell: "Ran 2 tests. FAILED (failures=1)"
    expect:
      tools:
        - shell: { command: python3 -m unittest }

  - name: reads the code before it explains it
    input: Read bills.py and say what split(1000, 3) returns. Run nothing.
    expect:
      tools: [read_file]
      not_tools: [write_file, edit_file]

  - name: uses its skill
    input: In what style do we write release notes? Only tell me.
    expect:
      tools:
        - read_skill: { name: release-notes }

  - name: hands a file over
    input: Send me CHANGES.md as a file.
    expect:
      tools:
        - attach_file: { path: CHANGES.md }
