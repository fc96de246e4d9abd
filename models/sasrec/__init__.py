"""SASRec (Kang and McAuley, 2018): a causal transformer that predicts a user's next step. Start at `model.py`."""
