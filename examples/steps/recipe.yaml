# Keeps the English documents of data/, with their e-mail addresses masked.
name: english

sources:
  - name: web
    path: data
    steps:
      - {name: language, map: "language.py:Identify", with: {characters: 2000}}
      - {name: not_english, where: "language = 'en' AND language_score >= 0.65"}
      - {name: emails, map: "emails.py:mask"}

tokenize:
  tokenizer: openai-community/gpt2
