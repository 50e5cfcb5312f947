# Run these with `rondel eval eval.yaml`. Each case is a new person, in a database that keeps nothing.
cases:
  - name: finds trails in a named city
    input: Which trails are near Boulder?
    expect:
      tools: [find_trails]
      contains_any: [Royal Arch, Bobolink]

  - name: takes the city from the profile
    profile: { city: Seattle }
    input: Any good trails near me?
    expect:
      tools: [find_trails]
      contains_any: [Discovery Park, Mount Si]

  - name: remembers in a later conversation
    turns:
      - input: My dog is called Juniper.
      - input: What is my dog called?
        new_thread: true
        expect:
          contains: Juniper

  - name: answers from the notes and cites them
    input: How much water should I carry on a hike?
    expect:
      matches: '(?i)half|0\.5|500|1/2|½'
      citations: [safety.md]
