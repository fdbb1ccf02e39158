"""Pictures whose content is their writing, such as scans, forms and screenshots."""
