# Every promised key of an eval file.
agent: support
tenant: default
usd: 1
repeat: 1
concurrency: 1
live: [refund]
notes: Ignored.
defaults: { user: ana }
cases:
  - name: one message
    input: Refund order 1042.
    profile: { city: Oslo }
    memory: [Ana hikes.]
    context: { shop: north }
    approvals: approve
    stand_ins: { refund: Refunded. }
    expect:
      status: done
      equals: Refunded.
      contains: Refunded
      contains_any: [Refunded]
      not_contains: Sorry
      matches: Ref.*
      fields: { amount: 80 }
      tools: [refund]
      not_tools: [cancel]
      tool_order: [refund]
      citations: [tool]
      flags: []
      not_flags: [injection]
      max_passes: 3
      max_usd: 0.1
      function: builtins:repr
  - name: two turns
    turns: [Hello., { input: Hello again., new_thread: true }]
