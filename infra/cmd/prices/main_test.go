package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/pricing"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ssm"
)

func newAccount() (*gateway.Gateway, *ec2.Service) {
	account := gateway.New(clock.RealClock{})
	service := ec2.New(account, ssm.New(account))
	pricing.Register(account, service)
	return account, service
}

func TestTableHasEveryAcceleratedTypeThatHasAPrice(t *testing.T) {
	account, service := newAccount()
	service.SetPrice(ec2.Pool{Type: "g5.xlarge"}, 1.25)
	service.SetPrice(ec2.Pool{Type: "p5.4xlarge"}, 0)
	outputPath := filepath.Join(t.TempDir(), "built_in.go")

	require.NoError(t, writeTable(t.Context(), account.Config(gateway.AdminKey), outputPath, time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)))

	source, err := os.ReadFile(outputPath)
	require.NoError(t, err)
	actual := strings.Join(strings.Fields(string(source)), " ")
	assert.Contains(t, actual, "from a custom endpoint on 2027-03-01")
	assert.Contains(t, actual, `"g5.xlarge": {"nvidia", "a10g", 1, 22888, 4, 16384, 1.25},`)
	assert.Contains(t, actual, `"g4dn.metal": {"nvidia", "t4", 8, 16384, 96, 393216, 7.824},`)
	assert.Contains(t, actual, `"trn1.32xlarge": {"aws", "trainium", 16, 0, 128, 524288, 21.5},`)
	assert.NotContains(t, actual, "p5.4xlarge")
	assert.NotContains(t, actual, "m5.large")

	// The table's literals are positional, so they are checked against the package's own declaration of their type.
	files := token.NewFileSet()
	generated, err := parser.ParseFile(files, outputPath, source, 0)
	require.NoError(t, err)
	declarations, err := parser.ParseFile(files, "../../../internal/provisioning/pricing/estimate.go", nil, 0)
	require.NoError(t, err)
	for _, declaration := range declarations.Decls {
		if general, ok := declaration.(*ast.GenDecl); ok && general.Tok == token.TYPE {
			generated.Decls = append(generated.Decls, general)
		}
	}
	_, err = new(types.Config).Check("pricing", files, []*ast.File{generated}, nil)
	assert.NoError(t, err)
}

func TestFailedPageLeavesTheTableUnchanged(t *testing.T) {
	account, _ := newAccount()
	account.SetHook(func(r *gateway.Request) gateway.Fault {
		if r.Service == "pricing" && account.CountCalls("pricing", "GetProducts") > 0 {
			return gateway.Fault{Err: gateway.Errorf("ExpiredNextTokenException", "injected")}
		}
		return gateway.Fault{}
	})
	outputPath := filepath.Join(t.TempDir(), "built_in.go")

	require.ErrorContains(t, writeTable(t.Context(), account.Config(gateway.AdminKey), outputPath, time.Now()), "ExpiredNextTokenException")

	assert.NoFileExists(t, outputPath)
}
