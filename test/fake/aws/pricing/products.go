package pricing

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

// variant is one way to buy an instance type. Only the first two are plain Linux instances. The prices of the others
// are synthetic, so that a client that omits a filter gets a wrong price.
type variant struct {
	tenancy, operatingSystem, software, capacityStatus, marketOption string
	priceFactor                                                      float64
}

func listVariants() []variant {
	return []variant{
		{"Shared", "Linux", "NA", "Used", "OnDemand", 1},
		{"Dedicated", "Linux", "NA", "Used", "OnDemand", 1.1},
		{"Shared", "Windows", "NA", "Used", "OnDemand", 1.3},
		{"Shared", "Linux", "SQL Web", "Used", "OnDemand", 1.2},
		{"Shared", "Linux", "NA", "AllocatedCapacityReservation", "OnDemand", 0},
		{"Shared", "Linux", "NA", "Used", "CapacityBlock", 0},
	}
}

type product struct {
	instanceType *ec2.InstanceType
	variant
}

// exists lists bare metal only with dedicated tenancy, which is the harder of the two cases in the real price list.
func (p product) exists() bool { return !p.instanceType.BareMetal || p.tenancy == "Dedicated" }

// getAttribute returns the value of a field, whose name is case-insensitive, or "".
func (p product) getAttribute(field string) string {
	switch strings.ToLower(field) {
	case "servicecode":
		return serviceCode
	case "productfamily":
		if p.instanceType.BareMetal {
			return "Compute Instance (bare metal)"
		}
		return "Compute Instance"
	case "instancetype":
		return p.instanceType.Name
	case "vcpu":
		return strconv.Itoa(p.instanceType.VCPUs)
	case "regioncode":
		return gateway.Region
	case "location":
		return "US East (N. Virginia)"
	case "tenancy":
		return p.tenancy
	case "operatingsystem":
		return p.operatingSystem
	case "preinstalledsw":
		return p.software
	case "capacitystatus":
		return p.capacityStatus
	case "marketoption":
		return p.marketOption
	}
	return ""
}

// document is a product in format aws_v1.
type document struct {
	Product struct {
		ProductFamily string            `json:"productFamily"`
		Attributes    map[string]string `json:"attributes"`
		SKU           string            `json:"sku"`
	} `json:"product"`
	ServiceCode string `json:"serviceCode"`
	// Terms is keyed by term type, then by offer.
	Terms map[string]map[string]term `json:"terms"`
}

type term struct {
	PriceDimensions map[string]priceDimension `json:"priceDimensions"`
	SKU             string                    `json:"sku"`
	OfferTermCode   string                    `json:"offerTermCode"`
}

type priceDimension struct {
	Unit         string            `json:"unit"`
	BeginRange   string            `json:"beginRange"`
	EndRange     string            `json:"endRange"`
	RateCode     string            `json:"rateCode"`
	PricePerUnit map[string]string `json:"pricePerUnit"`
}

func (p product) newDocument(linuxPrice float64) document {
	price := linuxPrice
	if !p.instanceType.BareMetal {
		price *= p.priceFactor
	}
	hash := sha256.Sum256(fmt.Append(nil, p.instanceType.Name, p.variant))
	sku := fmt.Sprintf("%X", hash[:8])
	newTerms := func(offerCode string, price float64) map[string]term {
		rateCode := sku + "." + offerCode + ".6YS6EN2CT7"
		dimension := priceDimension{"Hrs", "0", "Inf", rateCode, map[string]string{"USD": strconv.FormatFloat(price, 'f', 10, 64)}}
		return map[string]term{sku + "." + offerCode: {map[string]priceDimension{rateCode: dimension}, sku, offerCode}}
	}
	d := document{ServiceCode: serviceCode, Terms: map[string]map[string]term{
		"OnDemand": newTerms("JRTCKXETXF", price), "Reserved": newTerms("4NA7Y494T4", 0.63*price),
	}}
	d.Product.ProductFamily = p.getAttribute("productFamily")
	d.Product.SKU = sku
	d.Product.Attributes = map[string]string{}
	for _, field := range strings.Fields(
		"servicecode instanceType vcpu regionCode location tenancy operatingSystem preInstalledSw capacitystatus marketoption") {
		d.Product.Attributes[field] = p.getAttribute(field)
	}
	return d
}
