package dra

import (
	"context" //nolint:depguard // The CEL library requires a context. Evaluation is bounded by maxSelectorCost.

	resourcev1 "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/lru"
)

// maxSelectorCost is a fiftieth of the scheduler's limit, because a selector is evaluated for every instance type's
// devices. A comparison of one attribute costs about 10.
const maxSelectorCost = resourcev1.CELSelectorExpressionMaxCost / 50

// compiledSelectors outlives an invocation, because compiling takes longer than planning a pod.
var compiledSelectors = lru.New(256)

func compileSelector(expression string) *cel.CompilationResult {
	if cached, ok := compiledSelectors.Get(expression); ok {
		return cached.(*cel.CompilationResult)
	}
	compiler := cel.GetCompiler(cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
	result := compiler.CompileCELExpression(expression, cel.Options{CostLimit: new(uint64(maxSelectorCost)), DisableCostEstimation: true})
	compiledSelectors.Add(expression, &result)
	return &result
}

// selectableDevice evaluates each selector once.
type selectableDevice struct {
	Device
	input   *cel.Device
	results map[string]selectorResult
}

type selectorResult struct {
	isMatch bool
	err     error
}

// matchSelectors stops at the first selector that is false, as the scheduler does.
func (d *selectableDevice) matchSelectors(selectors []resourcev1.DeviceSelector) (bool, error) {
	for _, selector := range selectors {
		if selector.CEL == nil {
			continue
		}
		result, isKnown := d.results[selector.CEL.Expression]
		if !isKnown {
			result.isMatch, result.err = d.evaluateSelector(selector.CEL.Expression)
			if d.results == nil {
				d.results = map[string]selectorResult{}
			}
			d.results[selector.CEL.Expression] = result
		}
		if !result.isMatch {
			return false, result.err
		}
	}
	return true, nil
}

func (d *selectableDevice) evaluateSelector(expression string) (bool, error) {
	program := compileSelector(expression)
	if program.Error != nil {
		return false, program.Error
	}
	if d.input == nil {
		// The library converts a device only as a part of a slice.
		var slice draapi.ResourceSlice
		devices := []resourcev1.Device{{Attributes: d.Attributes, Capacity: d.Capacity}}
		spec := resourcev1.ResourceSliceSpec{Driver: d.Driver, Devices: devices}
		if err := draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(&resourcev1.ResourceSlice{Spec: spec}, &slice, nil); err != nil {
			return false, err
		}
		converted := &slice.Spec.Devices[0]
		d.input = &cel.Device{
			Driver: d.Driver, LookupUniqueString: slice.LookupUniqueString, Attributes: converted.Attributes, Capacity: converted.Capacity,
		}
	}
	isMatch, _, err := program.DeviceMatches(context.Background(), *d.input)
	return isMatch, err
}
