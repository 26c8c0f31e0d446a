include: cladder_tongue_tie.yaml
task: tongue_tie_demo
causal_data: tongue_tie_demo
