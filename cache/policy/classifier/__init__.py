"""What a question's wording says about how long, and for whom, its answer holds. English and Korean."""

from cache.policy.classifier.details import identifying_details
from cache.policy.classifier.rules import ContentType, Traits, classify

__all__ = ["ContentType", "Traits", "classify", "identifying_details"]
