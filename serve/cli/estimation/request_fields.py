"""The fields of a request, to tell them from what a log writes beside them."""

_OPENAI = """
    model messages input instructions temperature top_p n seed stop stream stream_options user metadata store
    max_tokens max_completion_tokens max_output_tokens frequency_penalty presence_penalty logit_bias logprobs
    top_logprobs response_format tools tool_choice parallel_tool_calls max_tool_calls functions function_call
    reasoning reasoning_effort verbosity modalities audio prediction include truncation prompt_cache_key
    previous_response_id conversation background
"""
_ANTHROPIC = "system stop_sequences thinking output_config output_format"
_VLLM = """
    top_k min_p min_tokens repetition_penalty repetition_detection length_penalty use_beam_search ignore_eos
    stop_token_ids include_stop_str_in_output allowed_token_ids bad_words skip_special_tokens add_special_tokens
    spaces_between_special_tokens truncate_prompt_tokens truncation_side prompt_logprobs logprob_token_ids echo
    add_generation_prompt continue_final_message documents chat_template chat_template_kwargs structured_outputs
    media_io_kwargs mm_processor_kwargs thinking_token_budget include_reasoning previous_input_messages
    return_token_ids return_tokens_as_token_ids return_token_offsets return_prompt_text cache_salt vllm_xargs
    priority request_id session_id stream_interval
"""
_WARMFRONT = "cache prompt_id prompt_version prompt_variables"

REQUEST_FIELDS = frozenset(f"{_OPENAI} {_ANTHROPIC} {_VLLM} {_WARMFRONT}".split())
