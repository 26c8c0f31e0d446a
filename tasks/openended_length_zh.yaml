include: _openended_zh.yml
task: openended_length_zh
causal_data: length_zh
