# The recipe of detector.onnx and detector_maps.onnx, which its last step writes together.
DETECTOR_TUBS = car_carpet car_mat unity_mountain_lap unity_mountain_left
DETECTOR_VENUES = car_courtyard_sunset car_warehouse_concrete car_wood_walls_dim jetbot_lab_black_line \
	jetbot_room_magenta jetracer_garden_patio jetracer_home_fisheye jetracer_mat_green_floor jetracer_mat_lab \
	jetracer_tiled_room rc_office_red_tape unity_generated_road unity_grass_road unity_mountain
DETECTOR_RECORDINGS = $(foreach name,$(sort $(DETECTOR_TUBS) $(DETECTOR_VENUES)), \
	$(if $(filter $(name),$(DETECTOR_TUBS)),$(TUBS),$(DATA)/venues)/$(name))
DETECTOR_OPTIONS = --part verdict --data $(DETECTOR_RECORDINGS) --max-frames 21600 --sim-frames 3000 --sim-share 0.25

# The warm start is the detector of that commit. With RETRAIN=1, that commit's own code and recipe train it again:
# 47,000 steps of the classifier and 15,000 of the map network.
$(FORMAT_1_DIRECTORY)/detector.onnx:
	mkdir -p $(@D)
ifdef RETRAIN
	git archive $(FORMAT_1_COMMIT) | tar -x -C $(@D)
	$(MAKE) -C $(@D) runs/recipes/detector.onnx DATA=$(abspath $(DATA))
	cp $(@D)/runs/recipes/detector.onnx $@
else
	git show $(FORMAT_1_COMMIT):models/detector.onnx > $@.partial && mv $@.partial $@
endif

$(RECIPES)/detector.onnx: $(FORMAT_1_DIRECTORY)/detector.onnx | install
	$(TRAIN) detector --out $(@D) --init $< $(DETECTOR_OPTIONS) --steps 5500 --learning-rate 2.5e-3
