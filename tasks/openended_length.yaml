include: _openended.yml
task: openended_length
causal_data: openended_length
