module github.com/eaglet/eaglet

go 1.26.0

require (
	github.com/dlclark/regexp2/v2 v2.13.3
	github.com/ebitengine/purego v0.11.3
	github.com/google/jsonschema-go v0.4.4
	github.com/santhosh-tekuri/jsonschema/v6 v6.0.3
	github.com/stretchr/testify v1.12.1
	github.com/x448/float16 v0.8.4
	golang.org/x/image v0.48.0
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.50.0
	golang.org/x/text v0.44.0
)

require go.yaml.in/yaml/v3 v3.0.5 // indirect
