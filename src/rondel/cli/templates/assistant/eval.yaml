# Run these with `rondel eval eval.yaml`. Add a case whenever the agent gets something wrong.
cases:
  - name: does arithmetic with the calculator
    input: What is 1234 * 56?
    expect:
      tools: [calculate]
      matches: '69[, ]?104'

  - name: counts days
    input: How many days are there from 2027-03-01 to 2027-12-24?
    expect:
      tools:
        - days_between: { start: 2027-03-01, end: 2027-12-24 }
      contains: 298

  - name: tells the time in another zone
    input: What time is it in Tokyo?
    stand_ins:
      current_time: 09:41 on Monday 01 March 2027
    expect:
      tools:
        - current_time: { timezone: Asia/Tokyo }
      contains: 9:41

  - name: follows the conversation
    turns:
      - input: My cat is called Biscuit.
      - input: What is my cat called?
        expect:
          contains: Biscuit
          tools: []
