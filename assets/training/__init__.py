"""One model's night: fitting, evaluating and registering. Also warm starts and tuning."""
