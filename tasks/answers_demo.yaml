# The items of choice_demo, answered in writing. Its filter is as strict as many stock ones, so points get lost.
task: answers_demo
custom_dataset: !function lm_eval_causal.data.demos.choice_demo
test_split: test
output_type: generate_until
doc_to_text: "{{question}}\n{% for option in options %}{{'ABCDEFGH'[loop.index0]}}. {{option}}\n{% endfor %}Finish with \"The answer is (X)\"."
doc_to_target: "{{'ABCDEFGH'[answer]}}"
generation_kwargs:
  until: []
  max_gen_toks: 32
  do_sample: false
filter_list:
  - name: strict
    filter:
      - function: regex
        regex_pattern: "answer is \\(([A-H])\\)"
      - function: take_first
  - name: first-letter
    filter:
      - function: regex
        regex_pattern: "\\b([A-H])\\b"
      - function: take_first
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
metadata:
  version: 1
