# An ordinary generate_until task. Only the `class` line adds the causal metrics.
task: capitals_causal
class: !function lm_eval_causal.CausalTask
custom_dataset: !function capitals.load
test_split: test
output_type: generate_until
doc_to_text: "Question: What is the capital of {{country}}?\nAnswer:"
doc_to_target: capital
generation_kwargs:
  until: ["\n"]
  max_gen_toks: 16
filter_list:
  - name: last_name
    filter:
      - function: regex
        regex_pattern: "[A-Z][a-z]+"
        group_select: -1
      - function: take_first
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
