task: retrieval_demo_causal
class: !function lm_eval_causal.CausalTask
causal_data: retrieval_demo
output_type: generate_until
doc_to_text: "{{retrieved_contexts | join('\n\n')}}\n\nQuestion: {{user_input}}\nAnswer:"
generation_kwargs:
  until: ["\n"]
  max_gen_toks: 64
causal:
  body: retrieved_contexts
  context: retrieved_contexts
  references: reference
  variants:
    chat:
      doc_to_text: "{{retrieved_contexts | join('\n\n')}}\n\nAnswer from the passages above. {{user_input}}"
      until: []
    seq2seq:
      doc_to_text: "question: {{user_input}} context: {{retrieved_contexts | join('\n\n')}}"
metadata:
  version: 1
  attribute: passages
