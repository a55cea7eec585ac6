"""Ways to ask for each kind of constraint, by IFEval's ids. The last of each is kept for validation.

Five of IFEval's 25 kinds are missing on purpose, to show how far training carries over.
"""

WORDINGS = {
    "punctuation:no_comma": [
        "Do not use commas.",
        "Avoid commas everywhere in the reply.",
        "No commas are allowed.",
        "Please refrain from putting any comma in the text.",
        "Your answer must not contain a single comma.",
        "Do it without using any commas.",
        "You are not permitted to use commas in your response.",
        "Leave out all commas.",
    ],
    "change_case:english_lowercase": [
        "Use only lowercase letters.",
        "Write everything in lower case, with no capital letters at all.",
        "The whole response should be in English and all lowercase.",
        "Capital letters are not allowed.",
        "Make sure that your entire answer is lowercased.",
        "Answer in all lowercase letters, and do not capitalize any word.",
        "Keep every letter lowercase.",
    ],
    "change_case:english_capital": [
        "Use only capital letters.",
        "Write everything in upper case, with no lowercase letters at all.",
        "The whole response should be in English and in all capital letters.",
        "Answer in ALL CAPS.",
        "Make sure that every letter of your entire answer is capitalized.",
        "Lowercase letters are not allowed, so reply in capitals only.",
        "Keep every letter a capital.",
    ],
    "detectable_format:title": [
        "Give it a title in double angular brackets, like <<a title>>.",
        "Include a title wrapped in double angle brackets.",
        "The answer must have a title inside << and >>.",
        "Add a title, such as <<my heading>>, in double angular brackets.",
        "Your response needs a title that is enclosed in double angular brackets, i.e. <<title>>.",
        "Put a title between double angle brackets (<<like this>>).",
    ],
    "startend:quotation": [
        "Wrap the whole reply in double quotation marks.",
        "Put double quotes around your entire answer.",
        "Your response must begin and end with a double quotation mark.",
        "The entire output should be wrapped with double quotes.",
        "Make sure to enclose everything you write in double quotation marks.",
        "Surround the full response with double quotes.",
    ],
    "startend:end_checker": [
        'End your reply with the exact phrase "{end_phrase}"',
        "Finish with this exact phrase: {end_phrase}",
        'The very last sentence must be "{end_phrase}" and nothing may come after it.',
        'Your response should end with "{end_phrase}" No other words should follow.',
        "At the very end of the answer, write exactly: {end_phrase}",
        'Close with the words "{end_phrase}"',
    ],
    "detectable_content:postscript": [
        "Add a postscript starting with {postscript_marker} at the end.",
        "At the end, include a postscript that begins with {postscript_marker}",
        'Your reply must have a postscript marked "{postscript_marker}".',
        "Please explicitly add a {postscript_marker} note after the main text.",
        "Finish with a postscript, which starts with {postscript_marker}",
    ],
    "detectable_content:number_placeholders": [
        "Include at least {num_placeholders} placeholders in square brackets, such as [name].",
        "It must contain {num_placeholders} or more placeholders, like [address].",
        "Use square brackets for at least {num_placeholders} placeholders that I can fill in.",
        "Make it a template with at least {num_placeholders} placeholders represented by brackets.",
        "Leave at least {num_placeholders} square-bracket placeholders, for example [date].",
    ],
    "detectable_format:number_highlighted_sections": [
        "Highlight at least {num_highlights} parts with markdown, like *this part*.",
        "Use markdown to highlight {num_highlights} or more sections, i.e. *highlighted text*.",
        "Italicize at least {num_highlights} phrases in markdown, for example *a phrase*.",
        "At least {num_highlights} sections of the answer must be highlighted with asterisks.",
        "Mark some key words in bold or italic with *, at least {num_highlights} times.",
        "Emphasize at least {num_highlights} passages by putting * on both sides.",
    ],
    "detectable_format:number_bullet_lists": [
        "Answer in exactly {num_bullets} bullet points.",
        "Use exactly {num_bullets} markdown bullets, such as:\n* One point\n* Another point",
        "Your response must contain exactly {num_bullets} bullet points, each starting with *.",
        "Give exactly {num_bullets} bullet points in this format:\n* Point",
        "Make it a markdown list of {num_bullets} bullet points, no more and no fewer.",
        "I want exactly {num_bullets} bullets in markdown.",
    ],
    "length_constraints:number_paragraphs": [
        "Write exactly {num_paragraphs} paragraphs, separated by the markdown divider ***.",
        "There must be {num_paragraphs} paragraphs, with *** between them.",
        "Split the answer into {num_paragraphs} parts, and separate them with 3 asterisks: ***",
        "Your response should have exactly {num_paragraphs} sections. Separate them with ***.",
        "Use *** to divide the text into exactly {num_paragraphs} paragraphs.",
    ],
    "detectable_format:multiple_sections": [
        "Write {num_sections} sections, and mark the beginning of each with {section_spliter} X.",
        'It must have {num_sections} parts, headed "{section_spliter} 1", "{section_spliter} 2"...',
        (
            "Your response needs {num_sections} sections, each starting with {section_spliter} X, as in:"
            "\n{section_spliter} 1\n[text]"
        ),
        "Label each of {num_sections} sections with {section_spliter} and its number.",
    ],
    "detectable_format:json_format": [
        "Reply in JSON format.",
        "Wrap the entire output in JSON. Markdown ticks are fine.",
        "Your whole answer must be one valid JSON block, and nothing else.",
        "Please use JSON format for the response.",
        "Format everything as JSON.",
    ],
    "combination:two_responses": [
        "Give two different responses, separated by six asterisks: ******.",
        "Provide exactly two versions, with 6 asterisk symbols (******) between them.",
        "I want two different answers. Separate them with ******.",
        "Write two alternatives, and put 6 asterisks ****** between the two.",
        "Offer two distinct replies divided by ******.",
    ],
    "combination:repeat_prompt": [
        "First repeat the request above word for word, and then answer it.",
        "Before you answer, repeat the exact request above. Do not say anything before that.",
        (
            "Start by repeating my request without any change, then give your response. Do not repeat "
            "this sentence."
        ),
        "You need to first repeat the text above exactly as it is. After that, provide the answer.",
        "Repeat the whole request at the very beginning of the reply, and only then respond.",
        "Copy the request above unchanged, then reply to it.",
    ],
    "keywords:existence": [
        "Include the keywords {keywords}.",
        "Make sure to use the words {keywords}.",
        "The response must contain {keywords}.",
        "Mention {keywords} somewhere.",
        "Work in the words {keywords}.",
    ],
    "keywords:forbidden_words": [
        "Do not use the words {forbidden_words}.",
        "Avoid these keywords: {forbidden_words}.",
        "The words {forbidden_words} must not appear in your response.",
        "Do not mention {forbidden_words}.",
        "Keep {forbidden_words} out of it.",
    ],
    "keywords:frequency": [
        'Use the word "{keyword}" {relation} {frequency} times.',
        "The word {keyword} should appear {relation} {frequency} times.",
        'Mention "{keyword}" {relation} {frequency} times in your response.',
        'Let "{keyword}" occur {relation} {frequency} times.',
    ],
    "length_constraints:number_sentences": [
        "Use {relation} {num_sentences} sentences.",
        "Your response should contain {relation} {num_sentences} sentences.",
        "The answer must be {relation} {num_sentences} sentences long.",
        "Write {relation} {num_sentences} sentences in all.",
    ],
    "length_constraints:number_words": [
        "Use {relation} {num_words} words.",
        "Your response should contain {relation} {num_words} words.",
        "The answer must be {relation} {num_words} words long.",
        "Write {relation} {num_words} words in all.",
    ],
}

END_PHRASES = [
    f"{opening} {rest}"
    for opening, rests in {
        "Thank you": ["for reading.", "and good night.", "for your time!"],
        "Is there": ["more to say?", "a better way?", "something you would add?"],
        "Let me know": ["what you think.", "if that works.", "how it goes."],
        "That is": ["the whole story.", "all for today.", "how it ends!"],
        "Would you": ["like to hear more?", "agree?", "try it yourself?"],
        "I hope": ["this was useful.", "to see you soon.", "you enjoyed it!"],
        "Call us": ["any time.", "before Friday.", "for a free quote!"],
        "Now": ["you know.", "it is your turn.", "go and have fun!"],
    }.items()
    for rest in rests
]
