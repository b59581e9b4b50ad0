model.embed_tokens: cpu
model.layers.0: cpu
model.layers.1.self_attn: cpu
model.layers.1.mlp: cpu
model.layers.1.input_layernorm: cpu
model.norm: cpu
model.rotary_emb: cpu
