include: _openended.yml
task: openended_difficulty
causal_data: openended_difficulty
