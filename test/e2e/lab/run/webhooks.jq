# Points webhooks at local ports in place of Services, which have no Pods here.
# $ports maps a Service's namespace to its manager's port.
def local: {
  url: "https://127.0.0.1:\($ports[.service.namespace])\(.service.path)",
  caBundle: ($ca | @base64)
};

.items[]
| del(.metadata.resourceVersion)
| if .webhooks then .webhooks[].clientConfig |= local
  elif .spec.conversion.webhook then .spec.conversion.webhook.clientConfig |= local
  else empty
  end
