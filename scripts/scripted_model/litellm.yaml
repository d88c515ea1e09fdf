# LiteLLM in front of `scripts/real-server harmony`.
model_list:
  - model_name: gpt-oss-scripted
    litellm_params: { model: openai/gpt-oss-scripted, api_base: "http://127.0.0.1:8080/v1", api_key: none }
litellm_settings:
  telemetry: false
