module github.com/ember/ember/contrib/emberscs

go 1.25.0

require (
	github.com/alexedwards/scs/v2 v2.9.0
	github.com/ember/ember v0.0.0-20270102131620-1b97fa6e0e15
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/exp v0.0.0-20250620022241-b7579e27df2b // indirect
)

replace github.com/ember/ember => ../..
