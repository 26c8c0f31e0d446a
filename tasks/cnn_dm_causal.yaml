include: _summaries.yml
task: cnn_dm_causal
causal_data: cnn_dailymail
