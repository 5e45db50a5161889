// Package pricing simulates GetProducts of the Price List Query API, for the EC2 instances of the simulated region.
package pricing

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

const (
	serviceCode    = "AmazonEC2"
	formatVersion  = "aws_v1"
	maxResults     = 100
	maxValueLength = 1024
	// maxPageSize is below maxResults, which the API allows, so that every client paginates.
	maxPageSize = 25
)

type filter struct{ Type, Field, Value string }

type getProductsInput struct {
	ServiceCode, FormatVersion, NextToken string
	Filters                               []filter
	MaxResults                            *int
}

type getProductsOutput struct {
	FormatVersion string
	NextToken     string `json:",omitempty"`
	// PriceList has one JSON document for each product.
	PriceList []string
}

// Register adds the Pricing API to a gateway. It serves the on-demand prices of account, which SetPrice changes.
func Register(g *gateway.Gateway, account *ec2.Service) {
	serve := func(r *gateway.Request, in getProductsInput) (getProductsOutput, error) {
		if !slices.Contains([]string{"us-east-1", "eu-central-1", "ap-south-1"}, r.Region) {
			return getProductsOutput{}, gateway.Errorf("InvalidSignatureException", "The Pricing API has no endpoint in %s", r.Region)
		}
		if err := cmp.Or(r.Authorize("pricing:GetProducts", "*", nil), in.validate()); err != nil {
			return getProductsOutput{}, err
		}
		return getProducts(account, in)
	}
	g.Register(gateway.Service{
		Name: "pricing", Protocol: gateway.JSON11, Actions: map[string]gateway.Handler{"GetProducts": gateway.NewTypedHandler(serve)},
	})
}

func (in getProductsInput) validate() error {
	const invalidParameter = "InvalidParameterException"
	if in.ServiceCode != serviceCode || cmp.Or(in.FormatVersion, formatVersion) != formatVersion {
		return gateway.Errorf(invalidParameter, "Only ServiceCode %s and FormatVersion %s are simulated", serviceCode, formatVersion)
	}
	if count := ptr.Deref(in.MaxResults, maxResults); count < 1 || count > maxResults {
		return gateway.Errorf(invalidParameter, "MaxResults %d is not between 1 and %d", count, maxResults)
	}
	for _, f := range in.Filters {
		if !slices.Contains([]string{"TERM_MATCH", "EQUALS", "CONTAINS", "ANY_OF", "NONE_OF"}, f.Type) {
			return gateway.Errorf(invalidParameter, "Filter type %q is invalid", f.Type)
		}
		if f.Field == "" || f.Value == "" || len(f.Value) > maxValueLength {
			return gateway.Errorf(invalidParameter, "Filter %q must have a value of 1 to %d characters", f.Field, maxValueLength)
		}
	}
	return nil
}

func getProducts(account *ec2.Service, in getProductsInput) (getProductsOutput, error) {
	types := ec2.ListTypes()
	variants := listVariants()
	// A token is an index into the cross product of types and variants.
	start, err := strconv.Atoi(cmp.Or(in.NextToken, "0"))
	if err != nil || start < 0 {
		return getProductsOutput{}, gateway.Errorf("InvalidNextTokenException", "The pagination token is invalid")
	}
	out := getProductsOutput{FormatVersion: formatVersion, PriceList: []string{}}
	for index := start; index < len(types)*len(variants); index++ {
		p := product{types[index/len(variants)], variants[index%len(variants)]}
		if !p.exists() || slices.ContainsFunc(in.Filters, func(f filter) bool { return !f.matches(p) }) {
			continue
		}
		price := account.GetPrice(ec2.Pool{Type: p.instanceType.Name, Market: ec2.OnDemand})
		if price == 0 {
			continue
		}
		if len(out.PriceList) == min(ptr.Deref(in.MaxResults, maxResults), maxPageSize) {
			out.NextToken = strconv.Itoa(index)
			break
		}
		document, err := json.Marshal(p.newDocument(price))
		if err != nil {
			return out, err
		}
		out.PriceList = append(out.PriceList, string(document))
	}
	return out, nil
}

func (f filter) matches(p product) bool {
	actual := p.getAttribute(f.Field)
	switch f.Type {
	case "CONTAINS":
		return strings.Contains(actual, f.Value)
	case "ANY_OF", "NONE_OF":
		return strings.Contains(","+f.Value+",", ","+actual+",") == (f.Type == "ANY_OF")
	case "EQUALS":
		return actual == f.Value
	}
	return strings.EqualFold(actual, f.Value)
}
