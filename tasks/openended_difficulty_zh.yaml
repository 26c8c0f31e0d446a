include: _openended_zh.yml
task: openended_difficulty_zh
causal_data: difficulty_zh
