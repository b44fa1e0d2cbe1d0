# Prose, code with fill-in-the-middle, and masked chat with tools. See docs/reference/masks.md.
name: mid-training

sources:
  - name: prose
    path: data/prose

  - name: code
    # Each record is a repository: {"repo": "a/b", "files": [{"path": "x.py", "content": "..."}]}
    path: data/code
    template: |-
      <|repo_name|>{{ repo }}
      {% for file in files -%}
      <|file_sep|>{{ file.path }}
      {{ file.content | fim(0.5, spm=0.5) }}
      {%- endfor %}

  - name: talk
    # Each record has `messages`, and may have `tools`.
    path: data/talk
    chat: messages
    loss: assistant           # only the assistant's turns are trained on

sample:
  dedup: true

tokenize:
  tokenizer: Qwen/Qwen3-0.6B
  # Qwen has these already. Listing them makes them special, so that a file's own stay text.
  add_tokens: [<|repo_name|>, <|file_sep|>, <|fim_prefix|>, <|fim_middle|>, <|fim_suffix|>]

mix:
  - name: mid
    tokens: 10B
    weights: {prose: 60, code: 25, talk: 15}

pack:
  length: 8192
  mode: best_fit              # no conversation is cut, and a longer one is dropped

split:
  validation_documents: 1000
