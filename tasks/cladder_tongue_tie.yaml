task: cladder_tongue_tie
class: !function lm_eval_causal.harness.tongue_tie.TongueTieTask
causal_data: cladder
output_type: generate_until
test_split: test
doc_to_text: prompt
doc_to_target: "Yes, No"  # to the edge, and to its reverse
generation_kwargs: {until: [], do_sample: false}  # the harness asks for these; nothing is generated
metric_list: []
metadata:
  version: 1
