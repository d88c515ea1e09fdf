"""What the scripted model says. A keyword in the prompt, after a space, picks the reply."""

THINK = (
    "<|channel|>analysis<|message|>The user wants a greeting, so answer briefly<|end|>"
)
NEXT = "<|start|>assistant"
HELLO = "Hello from a table of next tokens."
FINAL = f"<|channel|>final<|message|>{HELLO}<|return|>"
CALL = "<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>"
# The recipient may also come before the channel.
TIME_CALL = (
    ' to=functions.get_time<|channel|>commentary<|message|>{"zone":"Rome"}<|call|>'
)
PREAMBLE = "<|channel|>commentary<|message|>Let me look that up.<|end|>"
PARIS = '{"city":"Paris"}'
# "!" is token 0. The model sees five tokens, so six of them go on until the token limit.
ZEROS = "!" * 6

# Put in a tool's result, this wins over the keyword that asked for the call.
STRONGEST_KEYWORD = "DONE"

# Each keyword must be one token. The first reply is for prompts that have none.
REPLIES = {
    "": THINK + NEXT + FINAL,
    "TOOL": THINK + NEXT + CALL + PARIS + "<|call|>",
    "DONE": THINK + NEXT + "<|channel|>final<|message|>It is sunny in Paris.<|return|>",
    "FORMAT": f"{THINK}{NEXT}<|channel|>final <|constrain|>json<|message|>{PARIS}<|return|>",
    "ARG": THINK + NEXT + CALL + '{"city":Paris<|call|>',
    "ZERO": ZEROS,
    "BODY": "<|channel|>analysis<|message|>The user wants" + ZEROS,
    "GAP": THINK + ZEROS,
    "EXTRA": THINK + "!" + NEXT + FINAL,
    "ROLE": THINK + "<|start|>robot" + FINAL,
    "HEADER": f"{THINK}{NEXT}<|channel|>final some extra words<|message|>{HELLO}<|return|>",
    "CHANNEL": f"{THINK}{NEXT}<|channel|>banana<|message|>{HELLO}<|return|>",
    "CUT": THINK + NEXT + "<|channel|><|return|>",
    "RAW": HELLO + "<|return|>",
    "BOTH": THINK + NEXT + CALL + PARIS + "<|end|>" + NEXT + TIME_CALL,
    "NOTE": THINK + NEXT + PREAMBLE + NEXT + TIME_CALL,
}

# What it writes where no reply applies, as after the end of a turn.
FILLER = " more"
