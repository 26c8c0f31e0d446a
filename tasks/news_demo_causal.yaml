include: _summaries.yml
task: news_demo_causal
causal_data: news_demo
