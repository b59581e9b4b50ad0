include: _facts
task: facts_score
output_type: loglikelihood
doc_to_target: " {{truth}}"
metric_list:
  - metric: perplexity
  - metric: acc
