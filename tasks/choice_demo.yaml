# An ordinary task of the harness. choice_demo_causal is derived from it by name, as from any other.
task: choice_demo
custom_dataset: !function lm_eval_causal.data.demos.choice_demo
test_split: test
output_type: multiple_choice
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_choice: options
doc_to_target: answer
metric_list:
  - metric: acc
    aggregation: mean
    higher_is_better: true
metadata:
  version: 1
