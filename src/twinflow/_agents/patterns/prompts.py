"""All that the orchestrations say to a model, and their notices to the caller."""

NO_DESCRIPTION = "(no description; go by the name)"

HANDOFF_TOOL = "Pass the conversation to {target}."
HANDOFF_INSTRUCTIONS = (
    "You work in a team. If a colleague suits the request better than you do, call the handoff_to_ tool that "
    "describes that colleague, and they will take over the conversation. Otherwise answer it yourself. "
    "Do not tell the user about handoffs."
)
GO_ON_ALONE = "The user has not replied. Carry on with the task on your own."

SPEAK_AGAIN = "It is your turn again. Carry on from your last message."
CHOOSE_SPEAKER = """\
You lead this conversation. Its participants are:

{team}

Decide whether it is finished and, if it is not, who speaks next. Reply with one JSON object and nothing else:

{{"terminate": true or false, "reason": "why", "next_speaker": "a name from the list, spelled exactly, or null", \
"final_message": "if it is finished, your closing words to the user, or else null"}}"""
CHOOSE_AGAIN = "That reply could not be used: {problem}. Reply again, with the JSON object alone."

FACTS = """\
You lead a team that has been given this task:

<task>
{task}
</task>

Do not do the task: the team will. Your job now is only to take stock. Write four short lists under these headings:

Given: facts that the task itself states.
To look up: facts that must be found, and where.
To work out: what must be calculated or deduced.
Assumed: what you remember or can reasonably guess.

Begin your reply with "Given:"."""
PLAN = """\
The team is:

{team}

Write a short plan for the task as a list of steps, and say who takes each. Leave out members who are not needed."""
FULL_LEDGER = """\
The task:

{task}

The team:

{team}

What we know:

{facts}

The plan:

{plan}"""
FACTS_UPDATE = """\
The work on this task needs a new start:

{task}

Rewrite the lists below under the same headings. Add what has been learned, and correct what has proved wrong.

{old_facts}"""
PLAN_UPDATE = """\
Say in a sentence what was wrong with the last plan. Then write a new one that avoids it, as a short list of steps \
for this team:

{team}"""
IS_DONE = "have the members' own replies done all that the task asks? Facts and plans do not count."
NOT_STARTED = "the work is only starting and no member has replied yet, so the answer is false."
PROGRESS_QUESTIONS = """\
- is_request_satisfied: {is_done}
- is_in_loop: is the team repeating the same requests or replies?
- is_progress_being_made: did the last replies bring the task closer? At the start, answer true.
- next_speaker: who should act next? One of: {names}.
- instruction_or_question: what should that member do? They have seen neither the task nor the plan, so address \
them directly and include all that they need."""
PROGRESS_SCHEMA = """\
{
  "is_request_satisfied": {"reason": string, "answer": true or false},
  "is_in_loop": {"reason": string, "answer": true or false},
  "is_progress_being_made": {"reason": string, "answer": true or false},
  "next_speaker": {"reason": string, "answer": string},
  "instruction_or_question": {"reason": string, "answer": string}
}"""
PROGRESS = """\
Check the progress on this task:

{task}

The team:

{team}

Answer these questions:

{questions}

Reply with one JSON object of this form, and nothing else:

{schema}"""
FINAL_ANSWER = """\
The team has stopped working on this task:

{task}

From the conversation above, write the answer for the user who asked. If something is still undone, say so."""
LANGUAGE = "Write in {language}. Keep JSON keys and the members' names as they are."

TERMINATION_MET = "The chat is over, since its termination condition was met."
ROUNDS_USED = "The chat is over, since it has had its maximum number of rounds."
ENDED_BY_AGENT = "The chat is over, since the agent that leads it has ended it."
LIMIT_REACHED = "The team stopped before the task was done, at its maximum {limit} count."
