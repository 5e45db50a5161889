package ec2

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:embed data/instance-types.csv
var instanceTypesCSV string

// InstanceType describes an instance type. A pointer field is nil if the type lacks that hardware.
type InstanceType struct {
	Name            string         `xml:"instanceType"`
	Current         bool           `xml:"currentGeneration"`
	BareMetal       bool           `xml:"bareMetal"`
	Hypervisor      string         `xml:"hypervisor,omitempty"`
	Markets         []string       `xml:"supportedUsageClasses>item"`
	Architectures   []string       `xml:"processorInfo>supportedArchitectures>item"`
	CPUManufacturer string         `xml:"processorInfo>manufacturer,omitempty"`
	VCPUs           int            `xml:"vCpuInfo>defaultVCpus"`
	Cores           int            `xml:"vCpuInfo>defaultCores,omitempty"`
	MemoryMiB       int            `xml:"memoryInfo>sizeInMiB"`
	HasStorage      bool           `xml:"instanceStorageSupported"`
	Storage         *InstanceStore `xml:"instanceStorageInfo"`
	Network         Network        `xml:"networkInfo"`
	GPU             *GPU           `xml:"gpuInfo"`
	Neuron          *Neuron        `xml:"neuronInfo"`
}

// InstanceStore is a type's local disks.
type InstanceStore struct {
	TotalGB int    `xml:"totalSizeInGB"`
	NVMe    string `xml:"nvmeSupport"`
}

// Network is a type's network cards.
type Network struct {
	MaxInterfaces         int           `xml:"maximumNetworkInterfaces"`
	MaxCards              int           `xml:"maximumNetworkCards"`
	DefaultCard           int           `xml:"defaultNetworkCardIndex"`
	Cards                 []NetworkCard `xml:"networkCards>item"`
	AddressesPerInterface int           `xml:"ipv4AddressesPerInterface"`
	HasEFA                bool          `xml:"efaSupported"`
	EFA                   *EFA          `xml:"efaInfo"`
}

// NetworkCard is one network card.
type NetworkCard struct {
	Index         int `xml:"networkCardIndex"`
	MaxInterfaces int `xml:"maximumNetworkInterfaces"`
}

// EFA is a type's support for Elastic Fabric Adapters.
type EFA struct {
	MaxInterfaces int `xml:"maximumEfaInterfaces"`
}

// GPU is a type's GPUs. A fractional one has Count 0 and LogicalCount 1.
type GPU struct {
	Name           string  `xml:"gpus>item>name"`
	Manufacturer   string  `xml:"gpus>item>manufacturer"`
	Count          int     `xml:"gpus>item>count"`
	LogicalCount   int     `xml:"gpus>item>logicalGpuCount"`
	PartitionSize  float64 `xml:"gpus>item>gpuPartitionSize"`
	MemoryMiB      int     `xml:"gpus>item>memoryInfo>sizeInMiB"`
	TotalMemoryMiB int     `xml:"totalGpuMemoryInMiB"`
}

// Neuron is a type's Inferentia or Trainium devices.
type Neuron struct {
	Name           string `xml:"neuronDevices>item>name"`
	Count          int    `xml:"neuronDevices>item>count"`
	CoresPerDevice int    `xml:"neuronDevices>item>coreInfo>count"`
	CoreVersion    int    `xml:"neuronDevices>item>coreInfo>version"`
	MemoryMiB      int    `xml:"neuronDevices>item>memoryInfo>sizeInMiB"`
	TotalMemoryMiB int    `xml:"totalNeuronDeviceMemoryInMiB"`
}

// LookupType returns the instance type with the given name. Callers must not modify it.
func LookupType(name string) (*InstanceType, bool) {
	types := loadInstanceTypes()
	index, found := slices.BinarySearchFunc(types, name, func(t *InstanceType, name string) int { return strings.Compare(t.Name, name) })
	if !found {
		return nil, false
	}
	return types[index], true
}

// loadInstanceTypes returns the types in the order of the CSV file, which is sorted by name.
var loadInstanceTypes = sync.OnceValue(func() []*InstanceType {
	return mapSlice(parseCSV(instanceTypesCSV), csvRow.parseInstanceType)
})

// ListTypes returns every instance type, sorted by name. Callers must not modify them.
func ListTypes() []*InstanceType { return loadInstanceTypes() }

type csvRow map[string]string

// parseCSV parses an embedded file, which has a header and no quoted cell.
func parseCSV(text string) []csvRow {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	columns := strings.Split(lines[0], ",")
	return mapSlice(lines[1:], func(line string) csvRow {
		cells := csvRow{}
		for i, cell := range strings.Split(line, ",") {
			cells[columns[i]] = cell
		}
		return cells
	})
}

func parseIntOrZero(cell string) int {
	value, _ := strconv.Atoi(cell) // An empty cell is zero.
	return value
}

func (r csvRow) parseInstanceType() *InstanceType {
	t := &InstanceType{
		Name:            r["name"],
		Current:         r["current"] == "1",
		BareMetal:       strings.Contains(r["name"], ".metal"),
		Hypervisor:      r["hypervisor"],
		Markets:         strings.Fields(r["usage"]),
		Architectures:   strings.Fields(r["architectures"]),
		CPUManufacturer: r["cpu_maker"],
		VCPUs:           parseIntOrZero(r["vcpus"]),
		Cores:           parseIntOrZero(r["cores"]),
		MemoryMiB:       parseIntOrZero(r["memory_mib"]),
		HasStorage:      r["storage_gb"] != "",
		Network:         r.parseNetwork(),
	}
	if t.HasStorage {
		t.Storage = &InstanceStore{parseIntOrZero(r["storage_gb"]), r["storage_nvme"]}
	}
	if r["gpu"] != "" {
		logical := parseIntOrZero(r["logical_gpus"])
		memory := parseIntOrZero(r["gpu_mib"])
		t.GPU = &GPU{r["gpu"], r["gpu_maker"], parseIntOrZero(r["gpus"]), logical, float64(parseIntOrZero(r["gpu_eighths"])) / 8, memory, logical * memory}
	}
	if r["neuron"] != "" {
		count := parseIntOrZero(r["neuron_devices"])
		memory := parseIntOrZero(r["neuron_mib"])
		t.Neuron = &Neuron{r["neuron"], count, parseIntOrZero(r["neuron_cores"]), parseIntOrZero(r["neuron_version"]), memory, count * memory}
	}
	return t
}

func (r csvRow) parseNetwork() Network {
	n := Network{MaxInterfaces: parseIntOrZero(r["interfaces"]), AddressesPerInterface: parseIntOrZero(r["addresses"]), HasEFA: r["efa"] != ""}
	for index, interfaces := range strings.Fields(r["card_interfaces"]) {
		n.Cards = append(n.Cards, NetworkCard{index, parseIntOrZero(interfaces)})
	}
	n.MaxCards = len(n.Cards)
	if n.HasEFA {
		n.EFA = &EFA{parseIntOrZero(r["efa"])}
	}
	return n
}

// cardHasEFA applies a per-card restriction from the EC2 user guide that DescribeInstanceTypes does not report.
func (t *InstanceType) cardHasEFA(card int) bool {
	return t.Network.HasEFA && (card > 0 || !strings.HasPrefix(t.Name, "p6-b300."))
}
