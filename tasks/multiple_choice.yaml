# A user's own items, from the option data_file. multiple_choice_causal and multiple_choice_tongue_tie derive from it.
task: multiple_choice
custom_dataset: !function lm_eval_causal.data.own_items.own_items
test_split: test
fewshot_split: test
output_type: multiple_choice
doc_to_text: "{{question}}\n{% for option in options %}{{'ABCDEFGHIJKLMNOPQRSTUVWXYZ'[loop.index0]}}. {{option}}\n{% endfor %}Answer:"
doc_to_choice: "{{'ABCDEFGHIJKLMNOPQRSTUVWXYZ'[:options | length] | list}}"
doc_to_target: answer
metric_list:
  - metric: acc
    aggregation: mean
    higher_is_better: true
metadata:
  version: 1
