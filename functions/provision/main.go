// Command provision creates NodeClaims for pending pods, and deletes those that no pod needs.
package main

import (
	"github.com/aws/aws-lambda-go/lambda"

	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/handlers/provision"
)

func main() { lambda.StartHandlerFunc(provision.New(lambdaenv.MustLoad()).Handle) }
