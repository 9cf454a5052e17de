module github.com/ember/ember/contrib/nearcache

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.1
	github.com/ember/ember v0.0.0-20270102131620-1b97fa6e0e15
	github.com/stretchr/testify v1.12.1
	golang.org/x/exp v0.0.0-20250620022241-b7579e27df2b
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/ember/ember => ../..
