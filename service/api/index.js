// With no validator, Swagger UI sends the document's address to nobody.
SwaggerUIBundle({ url: "docs.json", dom_id: "#api", validatorUrl: null });
