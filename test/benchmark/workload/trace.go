package workload

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// ReadTrace reads a CSV file with the columns cpu_milli, memory_mib and num_gpu, and ignores other columns.
// The source samples the rows that request a GPU and fit one of ListInstanceTypes.
func ReadTrace(reader io.Reader) (ShapeSource, error) {
	rows := csv.NewReader(reader)
	header, err := rows.Read()
	if errors.Is(err, io.EOF) {
		return nil, errors.New("the file is empty; expected a CSV header with cpu_milli, memory_mib and num_gpu")
	} else if err != nil {
		return nil, err
	}
	// Spreadsheets write a byte order mark.
	header[0] = strings.TrimPrefix(header[0], "\ufeff")
	columns := []string{"num_gpu", "cpu_milli", "memory_mib"}
	for _, column := range columns {
		if !slices.Contains(header, column) {
			return nil, fmt.Errorf("the CSV header has no column %q", column)
		}
	}

	types := ListInstanceTypes()
	var shapes []Shape
	for {
		fields, err := rows.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		var values [3]int64
		for index, column := range columns {
			text := fields[slices.Index(header, column)]
			if values[index], err = strconv.ParseInt(text, 10, 64); err != nil || values[index] < 0 {
				line, _ := rows.FieldPos(0)
				return nil, fmt.Errorf("line %d: %s=%q is not a nonnegative integer", line, column, text)
			}
		}
		canHold := func(t InstanceType) bool {
			return isAtMost(values[:], []int64{t.Allocatable.GPUs, t.Allocatable.MilliCPU, t.Allocatable.MemoryMiB})
		}
		if values[0] > 0 && slices.ContainsFunc(types, canHold) {
			shapes = append(shapes, Shape{Resources: Resources{GPUs: values[0], MilliCPU: values[1], MemoryMiB: values[2]}})
		}
	}
	if len(shapes) == 0 {
		return nil, errors.New("no row has num_gpu > 0 and fits an instance type")
	}
	return func(random *rand.Rand) Shape { return shapes[random.IntN(len(shapes))] }, nil
}
