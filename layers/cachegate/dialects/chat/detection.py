from cachegate.dialects.openai.detection import as_converse_if_chat, chat_only_field

__all__ = ["as_converse_if_chat", "chat_only_field"]
