"""Reads users' files, with one module for each format.

`sources` finds the files, and `csv_file`, `json_file`, `parquet_file` and `eval_archive` parse them
into chunks of rows. `inspect_ai`, `promptfoo`, `lm_eval` and `openai_batch` turn a tool's log into
the plain table that a user could have written, and `text_rows` reads that table. `mt_bench`,
`arena_hard` and `alpaca_eval` read those tools' verdicts.

Rows of answers then go to `PromptIndex` and `AnswerTable`, which make a `Dataset` of them.
"""
